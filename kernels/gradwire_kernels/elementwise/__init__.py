"""Binary ops and their backward passes, to third order, from each op's partial derivatives."""
