from keras_lss.cli import main

main()
