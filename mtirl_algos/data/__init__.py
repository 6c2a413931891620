"""Users' demonstrations, dynamics and features, read, checked and numbered."""
