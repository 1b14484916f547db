"""The corruptions of Hendrycks and Dietterich (2019), one H x W x 3 image at a time.

Each takes float64 pixels in [0, 1], a generator and its parameters. They use SciPy where the originals used OpenCV
and ImageMagick, which need system libraries that servers often lack.
"""
