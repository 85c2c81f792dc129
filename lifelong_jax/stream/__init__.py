"""The loop over stages behind `train` and `learn`: what is taught, scored and saved, and when."""
