module {
  func.func @main(%arg0: tensor<5x4xf32>, %arg1: tensor<3x4xf32>, %arg2: tensor<3xf32>, %arg3: tensor<?xi64>, %arg4: tensor<f32>, %arg5: tensor<3xf32>) -> (tensor<?x3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<i32>) {
    %c = stablehlo.constant dense<0> : tensor<i64>
    %0 = stablehlo.get_dimension_size %arg3, dim = 0 : (tensor<?xi64>) -> tensor<i32>
    %1 = stablehlo.convert %0 : (tensor<i32>) -> tensor<i64>
    %2 = stablehlo.reshape %1 : (tensor<i64>) -> tensor<1xi64>
    %3 = stablehlo.concatenate %2, dim = 0 : (tensor<1xi64>) -> tensor<1xi64>
    %4 = stablehlo.dynamic_broadcast_in_dim %c, %3, dims = [] {known_nonexpanding_dimensions = array<i64>} : (tensor<i64>, tensor<1xi64>) -> tensor<?xi64>
    %5 = stablehlo.compare LE, %4, %arg3 : (tensor<?xi64>, tensor<?xi64>) -> tensor<?xi1>
    %c_0 = stablehlo.constant dense<5> : tensor<i64>
    %6 = stablehlo.get_dimension_size %arg3, dim = 0 : (tensor<?xi64>) -> tensor<i32>
    %7 = stablehlo.convert %6 : (tensor<i32>) -> tensor<i64>
    %8 = stablehlo.reshape %7 : (tensor<i64>) -> tensor<1xi64>
    %9 = stablehlo.concatenate %8, dim = 0 : (tensor<1xi64>) -> tensor<1xi64>
    %10 = stablehlo.dynamic_broadcast_in_dim %c_0, %9, dims = [] {known_nonexpanding_dimensions = array<i64>} : (tensor<i64>, tensor<1xi64>) -> tensor<?xi64>
    %11 = stablehlo.compare LT, %arg3, %10 : (tensor<?xi64>, tensor<?xi64>) -> tensor<?xi1>
    %12 = stablehlo.and %5, %11 : tensor<?xi1>
    %13 = stablehlo.not %12 : tensor<?xi1>
    %14 = stablehlo.convert %13 : (tensor<?xi1>) -> tensor<?xi32>
    %c_1 = stablehlo.constant dense<-2147483648> : tensor<i32>
    %15 = stablehlo.reduce(%14 init: %c_1) applies stablehlo.maximum across dimensions = [0] : (tensor<?xi32>, tensor<i32>) -> tensor<i32>
    %c_2 = stablehlo.constant dense<0> : tensor<i32>
    %16 = stablehlo.compare LT, %c_2, %15 : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %17 = "stablehlo.gather"(%arg0, %arg3) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 4>}> : (tensor<5x4xf32>, tensor<?xi64>) -> tensor<?x4xf32>
    %18 = stablehlo.dot_general %17, %arg1, contracting_dims = [1] x [1] : (tensor<?x4xf32>, tensor<3x4xf32>) -> tensor<?x3xf32>
    %19 = stablehlo.get_dimension_size %arg3, dim = 0 : (tensor<?xi64>) -> tensor<i32>
    %20 = stablehlo.convert %19 : (tensor<i32>) -> tensor<i64>
    %21 = stablehlo.reshape %20 : (tensor<i64>) -> tensor<1xi64>
    %c_3 = stablehlo.constant dense<3> : tensor<i64>
    %22 = stablehlo.reshape %c_3 : (tensor<i64>) -> tensor<1xi64>
    %23 = stablehlo.concatenate %21, %22, dim = 0 : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
    %24 = stablehlo.dynamic_broadcast_in_dim %arg2, %23, dims = [1] {known_nonexpanding_dimensions = array<i64: 0>} : (tensor<3xf32>, tensor<2xi64>) -> tensor<?x3xf32>
    %25 = stablehlo.add %18, %24 : tensor<?x3xf32>
    %cst = stablehlo.constant dense<0xFF800000> : tensor<f32>
    %26 = stablehlo.reduce(%25 init: %cst) applies stablehlo.maximum across dimensions = [1] : (tensor<?x3xf32>, tensor<f32>) -> tensor<?xf32>
    %27 = stablehlo.get_dimension_size %arg3, dim = 0 : (tensor<?xi64>) -> tensor<i32>
    %28 = stablehlo.convert %27 : (tensor<i32>) -> tensor<i64>
    %29 = stablehlo.reshape %28 : (tensor<i64>) -> tensor<1xi64>
    %c_4 = stablehlo.constant dense<3> : tensor<i64>
    %30 = stablehlo.reshape %c_4 : (tensor<i64>) -> tensor<1xi64>
    %31 = stablehlo.concatenate %29, %30, dim = 0 : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
    %32 = stablehlo.dynamic_broadcast_in_dim %26, %31, dims = [0] {known_nonexpanding_dimensions = array<i64: 0>} : (tensor<?xf32>, tensor<2xi64>) -> tensor<?x3xf32>
    %33 = stablehlo.subtract %25, %32 : tensor<?x3xf32>
    %34 = stablehlo.exponential %33 : tensor<?x3xf32>
    %cst_5 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %35 = stablehlo.reduce(%34 init: %cst_5) applies stablehlo.add across dimensions = [1] : (tensor<?x3xf32>, tensor<f32>) -> tensor<?xf32>
    %36 = stablehlo.get_dimension_size %arg3, dim = 0 : (tensor<?xi64>) -> tensor<i32>
    %37 = stablehlo.convert %36 : (tensor<i32>) -> tensor<i64>
    %38 = stablehlo.reshape %37 : (tensor<i64>) -> tensor<1xi64>
    %c_6 = stablehlo.constant dense<3> : tensor<i64>
    %39 = stablehlo.reshape %c_6 : (tensor<i64>) -> tensor<1xi64>
    %40 = stablehlo.concatenate %38, %39, dim = 0 : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
    %41 = stablehlo.dynamic_broadcast_in_dim %35, %40, dims = [0] {known_nonexpanding_dimensions = array<i64: 0>} : (tensor<?xf32>, tensor<2xi64>) -> tensor<?x3xf32>
    %42 = stablehlo.divide %34, %41 : tensor<?x3xf32>
    %43 = stablehlo.get_dimension_size %arg3, dim = 0 : (tensor<?xi64>) -> tensor<i32>
    %44 = stablehlo.convert %43 : (tensor<i32>) -> tensor<i64>
    %45 = stablehlo.reshape %44 : (tensor<i64>) -> tensor<1xi64>
    %c_7 = stablehlo.constant dense<3> : tensor<i64>
    %46 = stablehlo.reshape %c_7 : (tensor<i64>) -> tensor<1xi64>
    %47 = stablehlo.concatenate %45, %46, dim = 0 : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
    %48 = stablehlo.dynamic_broadcast_in_dim %arg4, %47, dims = [] {known_nonexpanding_dimensions = array<i64>} : (tensor<f32>, tensor<2xi64>) -> tensor<?x3xf32>
    %49 = stablehlo.multiply %42, %48 : tensor<?x3xf32>
    %cst_8 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %50 = stablehlo.reduce(%49 init: %cst_8) applies stablehlo.add across dimensions = [0] : (tensor<?x3xf32>, tensor<f32>) -> tensor<3xf32>
    %51 = stablehlo.add %arg5, %50 : tensor<3xf32>
    %c_9 = stablehlo.constant dense<-1> : tensor<i32>
    %52 = stablehlo.select %16, %c_2, %c_9 : tensor<i1>, tensor<i32>
    return %49, %51, %51, %52 : tensor<?x3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<i32>
  }
}
