"""Click models beside DLRM, one file each. Private."""
