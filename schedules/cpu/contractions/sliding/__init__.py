"""Convolutions of images whose pixels lie side by side, with a lane for each pixel.

`reading` finds the windows, and `patches` copies what a task reads of the image. `plan` chooses the
tiles and `nest` writes them. `margins` finds the taps that may be skipped, and `taps` is for a
filter's gradient, which sums over the pixels.
"""
