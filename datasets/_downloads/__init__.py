"""Fetches public files. Only this and `_remote` use the network.

It is not built on pooch, which cannot continue a broken download, and BSCCM's parts are 4 GB each.
"""
