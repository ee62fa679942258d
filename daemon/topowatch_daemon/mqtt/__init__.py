"""The broker, the topics and the messages on them."""
