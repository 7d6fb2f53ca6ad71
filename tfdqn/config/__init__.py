"""The settings: schema, resolution, validation and flag files."""
