"""What is done to finished datasets: adding, renaming and dropping fields, upgrading and cleaning."""
