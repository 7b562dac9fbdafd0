"""From raw click logs to Parquet parts. Private."""
