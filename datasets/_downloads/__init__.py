"""Fetches public files. Nothing else in the package uses the network.

It is not built on pooch, which cannot continue a broken download, and BSCCM's parts are 4 GB each.
"""
