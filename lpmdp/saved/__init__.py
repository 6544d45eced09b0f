"""The saved format: a zip of a JSON document and NumPy arrays, as docs/saved-files.md describes.

A release's files must open for good. To change what a kind holds, raise `kinds.VERSION`, give the
old version a reader like `version_1`, and add its files to tests/fixtures.
"""
