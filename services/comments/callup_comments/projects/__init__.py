"""Projects: a description and a repository that their issues share."""
