import numpy as np

from tests.op_cases.table import Case, array, const, floats, ints, op

IMAGES = floats(2, 4, 5, 2)
BYTES = ints(1, 4, 5, 3, dtype="uint8", low=0, high=256)
GRADIENT = floats(2, 7, 3, 2, seed=1)
SIZE = const([7, 3])  # Grows one axis and shrinks the other.
SCALING = (array([1.7, 0.45]), array([-0.6, 0.3]))

# Whole, flipped, and partly outside.
CROPS = (array([[0, 0, 1, 1], [0.9, 0.8, 0.2, 0.1], [-0.3, 0.4, 0.7, 1.4]]), array([1, 0, 1]))
CROP_GRADIENT = floats(3, 3, 4, 2, seed=2)
# A rotation with a shift, and a projection that divides by zero in one column.
TRANSFORMS = array([[1.9, -1.3, -2.2, 1.1, 2.3, -5.4, 0, 0], [1, 0.2, 0.3, 0.1, 1, 0.7, -0.5, 0]])

COLORS = np.concatenate(
    [floats(1, 12, 3, low=0, high=1), array([[[0, 0, 0], [1, 0, 1], [0.5, 0.5, 0.5], [0, 1, 1]]])],
    axis=1,
)
OBJECTS = array([[[0.1, 0.2, 0.5, 0.6], [0.7, 0.7, 0.7, 0.9]]])


def boxes(*shape):
    corners = floats(*shape, 2, low=0, high=1)
    return np.concatenate([corners, corners + floats(*shape, 2, low=-0.4, high=0.4, seed=1)], -1)


def detections(count):
    return boxes(count), floats(count, low=-0.2, high=1)


def project(images, interpolation, fill_mode):
    inputs = images, TRANSFORMS[: len(images)], const([5, 6]), array(9.0)
    return op(
        "ImageProjectiveTransformV3", *inputs, interpolation=interpolation, fill_mode=fill_mode
    )


def combined(columns, per_class, total, **attrs):
    inputs = boxes(2, 9, columns), floats(2, 9, 3), array(per_class), array(total)
    return op("CombinedNonMaxSuppression", *inputs, array(0.1), array(0.2), **attrs)


FILTERS = ["lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic"]
THRESHOLDS = array(0.1), array(0.05)

CASES = [
    op("ResizeBilinear", IMAGES, SIZE),
    op("ResizeBilinear", BYTES, array([6, 9]), align_corners=True),
    op("ResizeBilinear", IMAGES, SIZE, half_pixel_centers=True),
    op("ResizeBilinear", BYTES, const([4, 5])),
    op("ResizeBilinear", floats(0, 2, 2, 1), SIZE),
    op("ResizeBilinear", floats(1, 0, 2, 1), SIZE),
    op("ResizeBilinear", IMAGES, array([0, 2])),
    op("ResizeBilinear", IMAGES, SIZE, align_corners=True, half_pixel_centers=True),
    op("ResizeNearestNeighbor", BYTES, SIZE),
    op("ResizeNearestNeighbor", IMAGES, const([7, 9]), align_corners=True),
    op("ResizeNearestNeighbor", IMAGES, SIZE, half_pixel_centers=True),
    op("ResizeBicubic", BYTES, SIZE),
    op("ResizeBicubic", IMAGES, SIZE, half_pixel_centers=True),
    op("ResizeArea", BYTES, SIZE),
    op("ResizeArea", floats(1, 3, 23, 1), const([2, 2]), align_corners=True),
    op("ResizeArea", array([[[[1], [np.inf], [2], [3], [4]]]]), const([1, 3])),
    op("ResizeBilinearGrad", GRADIENT, IMAGES, half_pixel_centers=True),
    Case(op("ResizeBicubicGrad", GRADIENT, IMAGES.astype("float64"), align_corners=True), 1e-6),
    op("ResizeNearestNeighborGrad", GRADIENT, const([4, 5])),
    *(op("ScaleAndTranslate", IMAGES, SIZE, *SCALING, kernel_type=name) for name in FILTERS),
    op("ScaleAndTranslate", BYTES, SIZE, *SCALING, kernel_type="mitchellcubic", antialias=False),
    op("ScaleAndTranslate", IMAGES, SIZE, array([0.0, 1.0]), SCALING[1]),
    op("ScaleAndTranslate", IMAGES, SIZE, *SCALING, kernel_type="sinc"),
    op("ScaleAndTranslateGrad", GRADIENT, IMAGES, *SCALING),
    op("CropAndResize", IMAGES, *CROPS, const([3, 4]), extrapolation_value=7.0),
    op("CropAndResize", BYTES, CROPS[0], array([0, 0, 0]), const([1, 9]), method="nearest"),
    op("CropAndResize", IMAGES, floats(0, 4), ints(0), SIZE),
    op("CropAndResize", IMAGES, CROPS[0], array([0, 2, 0]), SIZE),
    op("CropAndResize", IMAGES, array([[0, np.nan, 1, 1]]), array([0]), SIZE),
    op("CropAndResizeGradImage", CROP_GRADIENT, *CROPS, const(IMAGES.shape), T="float32"),
    op(
        "CropAndResizeGradImage",
        CROP_GRADIENT,
        *CROPS,
        const(IMAGES.shape),
        T="float64",
        method="nearest",
    ),
    op("CropAndResizeGradBoxes", CROP_GRADIENT, IMAGES, *CROPS),
    op("CropAndResizeGradBoxes", floats(3, 1, 2, 2), IMAGES, *CROPS),
    project(IMAGES, "BILINEAR", "CONSTANT"),
    project(IMAGES, "BILINEAR", "REFLECT"),
    project(IMAGES, "NEAREST", "WRAP"),
    project(BYTES, "NEAREST", "NEAREST"),
    op("ImageProjectiveTransformV2", IMAGES, TRANSFORMS[:1], SIZE, interpolation="NEAREST"),
    op("RGBToHSV", COLORS),
    op("RGBToHSV", floats(2, 4)),
    op("HSVToRGB", COLORS.astype("float64")),
    op("AdjustHue", COLORS - 0.25, array(-0.7)),
    op("AdjustHue", floats(0, 2, 3), array(0.1)),
    op("AdjustSaturation", COLORS, array(1.4)),
    op("AdjustContrastv2", IMAGES, array(0.3)),
    op("AdjustContrastv2", IMAGES, array([0.3])),
    op("NonMaxSuppression", *detections(12), array(5), iou_threshold=0.05),
    op("NonMaxSuppressionV2", boxes(12), array([1, np.nan, 1, -np.inf] * 3), array(9), array(0.1)),
    op("NonMaxSuppressionV2", floats(0, 4), floats(0), array(3), array(0.5)),
    op("NonMaxSuppressionV2", *detections(3), array(3), array(1.5)),
    op("NonMaxSuppressionV2", *detections(3), array(-1), array(0.5)),
    op("NonMaxSuppressionV3", *detections(400), array(400), *THRESHOLDS),
    op(
        "NonMaxSuppressionV3",
        ints(20, 4, low=0, high=4).astype("float16"),
        floats(20, dtype="float16"),
        array(20),
        *THRESHOLDS,
    ),
    op("NonMaxSuppressionV4", *detections(8), array(10), *THRESHOLDS, pad_to_max_output_size=True),
    op("NonMaxSuppressionV5", *detections(8), array(4), *THRESHOLDS, array(0.0)),
    op(
        "NonMaxSuppressionV5",
        *detections(40),
        array(45),
        array(0.1),
        array(-0.1),
        array(0.02),
        pad_to_max_output_size=True,
    ),
    op("NonMaxSuppressionWithOverlaps", floats(9, 9), floats(9), array(9), array(1.0), array(-1.5)),
    combined(1, 3, 12),
    combined(3, 2, 20, pad_per_class=True, clip_boxes=False),
    combined(2, 3, 12),
    Case(
        op(
            "SampleDistortedBoundingBox",
            array([40, 50, 3]),
            OBJECTS,
            seed=5,
            min_object_covered=0.9,
        ),
        runs=6,
    ),
    Case(
        op("SampleDistortedBoundingBoxV2", array([90, 7, 1]), OBJECTS, array(0.1), seed=5), runs=4
    ),
    op(
        "StatelessSampleDistortedBoundingBox",
        array([30, 20, 3]),
        floats(1, 0, 4),
        array(0.5),
        array([1, 2]),
        use_image_if_no_bounding_boxes=True,
    ),
    op(
        "StatelessSampleDistortedBoundingBox",
        array([30, 20, 3]),
        floats(1, 0, 4),
        array(0.5),
        array([1, 2]),
    ),
]
