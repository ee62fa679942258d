"""From readings in any order to events and requests, whatever the model."""
