"""Kept until `saved` imports this name from `table`."""

from lpmdp.tables.table import FilePath as FilePath
