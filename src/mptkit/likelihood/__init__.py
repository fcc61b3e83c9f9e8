"""Fitting by maximum likelihood or another objective, and the inference that rests on the fit."""
