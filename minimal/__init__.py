"""The seven algorithms in about 200 lines each. Every file stands alone."""
