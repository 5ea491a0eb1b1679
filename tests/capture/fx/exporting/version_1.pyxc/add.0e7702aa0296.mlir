module {
  func.func @main(%arg0: tensor<2x2xf32>, %arg1: tensor<?x2xf32>, %arg2: tensor<1xi64>, %arg3: tensor<2xf32>) -> (tensor<?x2xf32>, tensor<1xf32>, tensor<2xf32>, tensor<i32>) {
    %0 = stablehlo.dot_general %arg1, %arg0, contracting_dims = [1] x [0] : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<?x2xf32>, tensor<f32>) -> tensor<2xf32>
    %2 = stablehlo.add %arg3, %1 : tensor<2xf32>
    %c = stablehlo.constant dense<0> : tensor<i64>
    %c_0 = stablehlo.constant dense<2> : tensor<i64>
    %3 = stablehlo.broadcast_in_dim %c, dims = [] : (tensor<i64>) -> tensor<1xi64>
    %4 = stablehlo.compare LT, %arg2, %3 : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi1>
    %5 = stablehlo.broadcast_in_dim %c_0, dims = [] : (tensor<i64>) -> tensor<1xi64>
    %6 = stablehlo.add %arg2, %5 : tensor<1xi64>
    %7 = stablehlo.select %4, %6, %arg2 : tensor<1xi1>, tensor<1xi64>
    %8 = stablehlo.compare LE, %3, %7 : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi1>
    %9 = stablehlo.compare LT, %7, %5 : (tensor<1xi64>, tensor<1xi64>) -> tensor<1xi1>
    %10 = stablehlo.and %8, %9 : tensor<1xi1>
    %11 = stablehlo.not %10 : tensor<1xi1>
    %12 = stablehlo.convert %11 : (tensor<1xi1>) -> tensor<1xi32>
    %c_1 = stablehlo.constant dense<-2147483648> : tensor<i32>
    %13 = stablehlo.reduce(%12 init: %c_1) applies stablehlo.maximum across dimensions = [0] : (tensor<1xi32>, tensor<i32>) -> tensor<i32>
    %c_2 = stablehlo.constant dense<0> : tensor<i32>
    %14 = stablehlo.compare LT, %c_2, %13 : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %15 = "stablehlo.gather"(%2, %7) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1>}> : (tensor<2xf32>, tensor<1xi64>) -> tensor<1xf32>
    %c_3 = stablehlo.constant dense<-1> : tensor<i32>
    %16 = stablehlo.select %14, %c_2, %c_3 : tensor<i1>, tensor<i32>
    return %0, %15, %2, %16 : tensor<?x2xf32>, tensor<1xf32>, tensor<2xf32>, tensor<i32>
  }
}
