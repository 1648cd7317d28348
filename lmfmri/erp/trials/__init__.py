"""Reading, checking and simulating ERP trials."""
