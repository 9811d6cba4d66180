"""Ways of not forgetting, each for every backbone that it suits."""
