"""From a model's features to its brain scores and their controls. Nothing here knows Ray."""
