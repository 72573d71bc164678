"""The server behind `danlu serve`: the Open Inference Protocol over HTTP."""
