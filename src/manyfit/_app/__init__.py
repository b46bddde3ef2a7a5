"""The command, its files and its report. Nothing else imports these."""
