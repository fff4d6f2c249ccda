"""The command line: parse, call one method of `streampca.Archive`, print."""
