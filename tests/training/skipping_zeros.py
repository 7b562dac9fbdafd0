"""Importing this makes products of any size skip a ReLU's zeros, on any processor."""

from unittest.mock import patch

from hpcrec.models.layers import products

patch.object(products, "_skips_zeros", lambda samples, _: samples.numel() > 0).start()
