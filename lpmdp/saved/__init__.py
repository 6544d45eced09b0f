"""The saved format: a zip of a JSON document and NumPy arrays, as docs/saved-files.md describes.

A release's files must open for good. A new field of a result needs only a default, which older
files get. For any other change, give the old format a reader in `older`. Either way, raise
`kinds.VERSION` once a release, and add its files to tests/fixtures.
"""
