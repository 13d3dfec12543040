from tests.op_cases.table import array, const, floats, op

SIGNAL = floats(2, 3, 4, 5)
SPECTRUM = floats(2, 3, 4, 5, dtype="complex64")
AUDIO = floats(40, 2, low=-1.1, high=1.1)
POWER = floats(2, 3, 65, low=0)

# Three stereo frames at 8 kHz, after a chunk of padding. The size of the whole file is left at 0.
HEADER = b"RIFF\0\0\0\0WAVEJUNK\2\0\0\0\0\0"
FORMAT = b"fmt \x10\0\0\0\1\0\2\0\x40\x1f\0\0\0\x7d\0\0\4\0\x10\0"
WAV = HEADER + FORMAT + b"data\x0c\0\0\0\0\x80\xff\x7f\1\0\xff\xff\0\x40\0\0"

CASES = [
    *(op(name, SPECTRUM) for name in ("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")),
    op("FFT", floats(6, dtype="complex128")),
    op("FFT", floats(2, 0, dtype="complex64")),
    op("FFT2D", floats(3, dtype="complex64")),
    op("RFFT", SIGNAL, const([4])),
    op("RFFT", floats(7, dtype="float64"), array([7]), Tcomplex="complex128"),
    op("RFFT", SIGNAL, const([6])),
    op("RFFT", SIGNAL, array([-1])),
    op("RFFT", floats(0, 4), const([4])),
    op("RFFT2D", SIGNAL, const([3, 5])),
    op("RFFT3D", SIGNAL, const([2, 4, 4])),
    op("IRFFT", SPECTRUM, const([8])),
    op("IRFFT", SPECTRUM, const([5])),
    op("IRFFT", SPECTRUM, const([10])),
    op("IRFFT2D", SPECTRUM, const([3, 9])),
    op("IRFFT3D", SPECTRUM, const([3, 4, 6])),
    op("AudioSpectrogram", AUDIO, window_size=12, stride=7),
    op("AudioSpectrogram", AUDIO, window_size=8, stride=11, magnitude_squared=True),
    op("AudioSpectrogram", AUDIO, window_size=41, stride=1),
    op("AudioSpectrogram", AUDIO, window_size=1, stride=1),
    op("Mfcc", POWER, array(16000), filterbank_channel_count=14),
    op("Mfcc", POWER * 0, const(8000), dct_coefficient_count=3),
    op("Mfcc", POWER, const(8000), lower_frequency_limit=300.0, upper_frequency_limit=3300.0),
    op("Mfcc", POWER, const(16000), filterbank_channel_count=5),
    op("Mfcc", floats(1, 0, 65), const(16000)),
    op("DecodeWav", array(WAV)),
    op("DecodeWav", array(WAV), desired_channels=3, desired_samples=5),
    op("DecodeWav", array(WAV), desired_channels=1, desired_samples=2),
    op("DecodeWav", array(WAV[:-1])),
    op("DecodeWav", array(HEADER + FORMAT)),
    op("DecodeWav", array(WAV.replace(b"\4\0\x10", b"\4\0\x08"))),
    op("DecodeWav", array(b"")),
    op("EncodeWav", AUDIO, array(44100)),
    op("EncodeWav", array([[0.5], [-2.5], [1.5]]) / 2**15, array(8000)),
    op("EncodeWav", AUDIO, array(0)),
]
