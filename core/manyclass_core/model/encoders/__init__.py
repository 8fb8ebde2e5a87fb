"""What turns raw features into the vectors that class weights multiply."""
