"""`export`: a file to deploy, checked against its source before it is kept."""
