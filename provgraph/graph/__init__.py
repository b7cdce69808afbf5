"""The provenance graph: its schema, builder, store and derived forms."""
