"""The check target: what each input is understood to be, before any work is done."""
