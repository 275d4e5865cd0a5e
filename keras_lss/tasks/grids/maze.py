from keras_lss.tasks.grids.routes import Maze as Maze
