"""BSCCM: white blood cells under an LED dome (Pinkard et al.)."""
