"""The corruptions of Hendrycks and Dietterich (2019), one H x W x 3 image at a time.

Each takes float64 pixels in [0, 1], a generator and its parameters. They use SciPy where the originals used OpenCV
and ImageMagick, which need system libraries that servers often lack.

Pixels are truncated to bytes, so the last bit of a float can change one. To give the same pixels on every CPU, nothing
here may use BLAS or LAPACK (`@`, `tensordot`, `linalg`) on floats, nor `np.exp`, which SciPy's Gaussian filter calls.
"""
