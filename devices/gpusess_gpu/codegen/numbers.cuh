// Element types and arithmetic. No CUDA header is included, so NVRTC alone compiles this.

#define INLINE __device__ __forceinline__

// The 16-bit floats only store; arithmetic goes through float and is rounded after each step.
struct float16 {
  unsigned short bits;
  float16() = default;
  INLINE explicit float16(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  INLINE explicit operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

struct bfloat16 {
  unsigned short bits;
  bfloat16() = default;
  INLINE explicit bfloat16(float x) {
    const unsigned word = __float_as_uint(x);
    bits = x != x ? 0x7fc0 : (word + 0x7fff + (word >> 16 & 1)) >> 16;  // Ties go to even.
  }
  INLINE explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

template <class T> struct complex {
  T re, im;
  complex() = default;
  INLINE explicit complex(T re, T im = 0) : re(re), im(im) {}
  template <class U> INLINE explicit complex(complex<U> z) : re(z.re), im(z.im) {}

  INLINE complex operator-() const { return complex(-re, -im); }
  INLINE complex operator+(complex z) const { return complex(re + z.re, im + z.im); }
  INLINE complex operator-(complex z) const { return complex(re - z.re, im - z.im); }
  INLINE complex operator*(complex z) const {
    return complex(re * z.re - im * z.im, re * z.im + im * z.re);
  }
  // Smith's method, which squares nothing and so does not overflow early.
  INLINE complex operator/(complex z) const {
    if (z.re == 0 && z.im == 0) return complex(re / fabs(z.re), im / fabs(z.re));
    if (fabs(z.re) >= fabs(z.im)) {
      const T ratio = z.im / z.re, scale = z.re + z.im * ratio;
      return complex((re + im * ratio) / scale, (im - re * ratio) / scale);
    }
    const T ratio = z.re / z.im, scale = z.im + z.re * ratio;
    return complex((re * ratio + im) / scale, (im * ratio - re) / scale);
  }
  INLINE bool operator==(complex z) const { return re == z.re && im == z.im; }
  INLINE bool operator!=(complex z) const { return !(*this == z); }
};

template <class T> INLINE complex<T> exponential(complex<T> z) {
  const T magnitude = exp(z.re);
  if (z.im == 0 || magnitude == 0) return complex<T>(magnitude);  // Not infinity times zero.
  return complex<T>(magnitude * cos(z.im), magnitude * sin(z.im));
}

template <class To, class From> INLINE To bitcast(From x) {
  To result;
  memcpy(&result, &x, sizeof(To));
  return result;
}

// These two propagate NaN.
template <class T> INLINE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T minimum(T a, T b) { return a < b || a != a ? a : b; }

// For unsigned T, in which overflow wraps.
template <class T> INLINE T integer_power(T base, T exponent) {
  T result = 1;
  for (; exponent; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}
