"""The claims of Pawlick and Zhu (2016), and their repairs."""
