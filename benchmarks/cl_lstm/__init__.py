"""CL-LSTM beside PyTorch."""
