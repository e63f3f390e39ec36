from distgnn.data.tables.spool import TableSpool as Kept

__all__ = ["Kept"]
