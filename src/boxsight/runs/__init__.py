"""The folders and files that commands leave behind."""
