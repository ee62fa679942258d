"""Files and DataFrames as named columns."""
