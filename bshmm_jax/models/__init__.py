"""Models: frozen pytrees that validate their parameters and weigh sites and bonds."""
