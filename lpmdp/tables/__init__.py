"""CSV files, workbooks and frames, in and out."""
