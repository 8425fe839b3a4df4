"""The route that encodes rows as a ``SlotEncoder`` does."""
