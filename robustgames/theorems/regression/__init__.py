"""The claims of Tong, Yu, Alfeld and Vorobeychik (2018), their repairs, and the potential."""
