from distgnn.data.encoder.fitting import shortened

__all__ = ["shortened"]
