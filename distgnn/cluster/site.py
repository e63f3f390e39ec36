from distgnn.cluster.this_host import ThisHost as Site

__all__ = ["Site"]
