"""The command line: problem files in, results and a report out."""
