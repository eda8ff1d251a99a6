"""Options of ordinary fine-tuning: which parameters are trained, and on which examples."""
