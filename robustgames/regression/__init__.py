"""The regression game of Tong, Yu, Alfeld and Vorobeychik (2018), and its relatives."""
