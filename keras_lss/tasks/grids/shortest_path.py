from keras_lss.tasks.grids.routes import ShortestPath as ShortestPath
