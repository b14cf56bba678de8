"""Parameters from data: Baum-Welch, optax, standard errors and committees."""
