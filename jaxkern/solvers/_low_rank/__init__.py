"""The solvers that do ridge on p features, explicit ones or those of Nyström centres."""
