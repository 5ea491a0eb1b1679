module {
  func.func @main(%arg0: tensor<2xf32>, %arg1: tensor<i64>) -> tensor<2xf32> {
    %0 = stablehlo.convert %arg1 : (tensor<i64>) -> tensor<i32>
    %c = stablehlo.constant dense<32> : tensor<i64>
    %1 = stablehlo.shift_right_logical %arg1, %c : tensor<i64>
    %2 = stablehlo.convert %1 : (tensor<i64>) -> tensor<i32>
    %3 = stablehlo.iota dim = 0 : tensor<2xi32>
    %4 = stablehlo.xor %0, %2 : tensor<i32>
    %c_0 = stablehlo.constant dense<466688986> : tensor<i32>
    %5 = stablehlo.xor %4, %c_0 : tensor<i32>
    %6 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %7 = stablehlo.add %3, %6 : tensor<2xi32>
    %8 = stablehlo.broadcast_in_dim %2, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %9 = stablehlo.add %7, %8 : tensor<2xi32>
    %c_1 = stablehlo.constant dense<13> : tensor<i32>
    %10 = stablehlo.shift_left %2, %c_1 : tensor<i32>
    %c_2 = stablehlo.constant dense<19> : tensor<i32>
    %11 = stablehlo.shift_right_logical %2, %c_2 : tensor<i32>
    %12 = stablehlo.or %10, %11 : tensor<i32>
    %13 = stablehlo.broadcast_in_dim %12, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %14 = stablehlo.xor %13, %9 : tensor<2xi32>
    %15 = stablehlo.add %9, %14 : tensor<2xi32>
    %c_3 = stablehlo.constant dense<15> : tensor<i32>
    %16 = stablehlo.broadcast_in_dim %c_3, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %17 = stablehlo.shift_left %14, %16 : tensor<2xi32>
    %c_4 = stablehlo.constant dense<17> : tensor<i32>
    %18 = stablehlo.broadcast_in_dim %c_4, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %19 = stablehlo.shift_right_logical %14, %18 : tensor<2xi32>
    %20 = stablehlo.or %17, %19 : tensor<2xi32>
    %21 = stablehlo.xor %20, %15 : tensor<2xi32>
    %22 = stablehlo.add %15, %21 : tensor<2xi32>
    %c_5 = stablehlo.constant dense<26> : tensor<i32>
    %23 = stablehlo.broadcast_in_dim %c_5, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %24 = stablehlo.shift_left %21, %23 : tensor<2xi32>
    %c_6 = stablehlo.constant dense<6> : tensor<i32>
    %25 = stablehlo.broadcast_in_dim %c_6, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %26 = stablehlo.shift_right_logical %21, %25 : tensor<2xi32>
    %27 = stablehlo.or %24, %26 : tensor<2xi32>
    %28 = stablehlo.xor %27, %22 : tensor<2xi32>
    %29 = stablehlo.add %22, %28 : tensor<2xi32>
    %30 = stablehlo.shift_left %28, %25 : tensor<2xi32>
    %31 = stablehlo.shift_right_logical %28, %23 : tensor<2xi32>
    %32 = stablehlo.or %30, %31 : tensor<2xi32>
    %33 = stablehlo.xor %32, %29 : tensor<2xi32>
    %34 = stablehlo.add %29, %8 : tensor<2xi32>
    %35 = stablehlo.broadcast_in_dim %5, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %36 = stablehlo.add %33, %35 : tensor<2xi32>
    %c_7 = stablehlo.constant dense<1> : tensor<i32>
    %37 = stablehlo.broadcast_in_dim %c_7, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %38 = stablehlo.add %36, %37 : tensor<2xi32>
    %39 = stablehlo.add %34, %38 : tensor<2xi32>
    %40 = stablehlo.shift_left %38, %18 : tensor<2xi32>
    %41 = stablehlo.shift_right_logical %38, %16 : tensor<2xi32>
    %42 = stablehlo.or %40, %41 : tensor<2xi32>
    %43 = stablehlo.xor %42, %39 : tensor<2xi32>
    %44 = stablehlo.add %39, %43 : tensor<2xi32>
    %c_8 = stablehlo.constant dense<29> : tensor<i32>
    %45 = stablehlo.broadcast_in_dim %c_8, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %46 = stablehlo.shift_left %43, %45 : tensor<2xi32>
    %c_9 = stablehlo.constant dense<3> : tensor<i32>
    %47 = stablehlo.broadcast_in_dim %c_9, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %48 = stablehlo.shift_right_logical %43, %47 : tensor<2xi32>
    %49 = stablehlo.or %46, %48 : tensor<2xi32>
    %50 = stablehlo.xor %49, %44 : tensor<2xi32>
    %51 = stablehlo.add %44, %50 : tensor<2xi32>
    %c_10 = stablehlo.constant dense<16> : tensor<i32>
    %52 = stablehlo.broadcast_in_dim %c_10, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %53 = stablehlo.shift_left %50, %52 : tensor<2xi32>
    %54 = stablehlo.shift_right_logical %50, %52 : tensor<2xi32>
    %55 = stablehlo.or %53, %54 : tensor<2xi32>
    %56 = stablehlo.xor %55, %51 : tensor<2xi32>
    %57 = stablehlo.add %51, %56 : tensor<2xi32>
    %c_11 = stablehlo.constant dense<24> : tensor<i32>
    %58 = stablehlo.broadcast_in_dim %c_11, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %59 = stablehlo.shift_left %56, %58 : tensor<2xi32>
    %c_12 = stablehlo.constant dense<8> : tensor<i32>
    %60 = stablehlo.broadcast_in_dim %c_12, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %61 = stablehlo.shift_right_logical %56, %60 : tensor<2xi32>
    %62 = stablehlo.or %59, %61 : tensor<2xi32>
    %63 = stablehlo.xor %62, %57 : tensor<2xi32>
    %64 = stablehlo.add %57, %35 : tensor<2xi32>
    %65 = stablehlo.add %63, %6 : tensor<2xi32>
    %c_13 = stablehlo.constant dense<2> : tensor<i32>
    %66 = stablehlo.broadcast_in_dim %c_13, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %67 = stablehlo.add %65, %66 : tensor<2xi32>
    %68 = stablehlo.add %64, %67 : tensor<2xi32>
    %69 = stablehlo.broadcast_in_dim %c_1, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %70 = stablehlo.shift_left %67, %69 : tensor<2xi32>
    %71 = stablehlo.broadcast_in_dim %c_2, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %72 = stablehlo.shift_right_logical %67, %71 : tensor<2xi32>
    %73 = stablehlo.or %70, %72 : tensor<2xi32>
    %74 = stablehlo.xor %73, %68 : tensor<2xi32>
    %75 = stablehlo.add %68, %74 : tensor<2xi32>
    %76 = stablehlo.shift_left %74, %16 : tensor<2xi32>
    %77 = stablehlo.shift_right_logical %74, %18 : tensor<2xi32>
    %78 = stablehlo.or %76, %77 : tensor<2xi32>
    %79 = stablehlo.xor %78, %75 : tensor<2xi32>
    %80 = stablehlo.add %75, %79 : tensor<2xi32>
    %81 = stablehlo.shift_left %79, %23 : tensor<2xi32>
    %82 = stablehlo.shift_right_logical %79, %25 : tensor<2xi32>
    %83 = stablehlo.or %81, %82 : tensor<2xi32>
    %84 = stablehlo.xor %83, %80 : tensor<2xi32>
    %85 = stablehlo.add %80, %84 : tensor<2xi32>
    %86 = stablehlo.shift_left %84, %25 : tensor<2xi32>
    %87 = stablehlo.shift_right_logical %84, %23 : tensor<2xi32>
    %88 = stablehlo.or %86, %87 : tensor<2xi32>
    %89 = stablehlo.xor %88, %85 : tensor<2xi32>
    %90 = stablehlo.add %85, %6 : tensor<2xi32>
    %91 = stablehlo.add %89, %8 : tensor<2xi32>
    %92 = stablehlo.add %91, %47 : tensor<2xi32>
    %93 = stablehlo.add %90, %92 : tensor<2xi32>
    %94 = stablehlo.shift_left %92, %18 : tensor<2xi32>
    %95 = stablehlo.shift_right_logical %92, %16 : tensor<2xi32>
    %96 = stablehlo.or %94, %95 : tensor<2xi32>
    %97 = stablehlo.xor %96, %93 : tensor<2xi32>
    %98 = stablehlo.add %93, %97 : tensor<2xi32>
    %99 = stablehlo.shift_left %97, %45 : tensor<2xi32>
    %100 = stablehlo.shift_right_logical %97, %47 : tensor<2xi32>
    %101 = stablehlo.or %99, %100 : tensor<2xi32>
    %102 = stablehlo.xor %101, %98 : tensor<2xi32>
    %103 = stablehlo.add %98, %102 : tensor<2xi32>
    %104 = stablehlo.shift_left %102, %52 : tensor<2xi32>
    %105 = stablehlo.shift_right_logical %102, %52 : tensor<2xi32>
    %106 = stablehlo.or %104, %105 : tensor<2xi32>
    %107 = stablehlo.xor %106, %103 : tensor<2xi32>
    %108 = stablehlo.add %103, %107 : tensor<2xi32>
    %109 = stablehlo.shift_left %107, %58 : tensor<2xi32>
    %110 = stablehlo.shift_right_logical %107, %60 : tensor<2xi32>
    %111 = stablehlo.or %109, %110 : tensor<2xi32>
    %112 = stablehlo.xor %111, %108 : tensor<2xi32>
    %113 = stablehlo.add %108, %8 : tensor<2xi32>
    %114 = stablehlo.add %112, %35 : tensor<2xi32>
    %c_14 = stablehlo.constant dense<4> : tensor<i32>
    %115 = stablehlo.broadcast_in_dim %c_14, dims = [] : (tensor<i32>) -> tensor<2xi32>
    %116 = stablehlo.add %114, %115 : tensor<2xi32>
    %117 = stablehlo.add %113, %116 : tensor<2xi32>
    %118 = stablehlo.shift_left %116, %69 : tensor<2xi32>
    %119 = stablehlo.shift_right_logical %116, %71 : tensor<2xi32>
    %120 = stablehlo.or %118, %119 : tensor<2xi32>
    %121 = stablehlo.xor %120, %117 : tensor<2xi32>
    %122 = stablehlo.add %117, %121 : tensor<2xi32>
    %123 = stablehlo.shift_left %121, %16 : tensor<2xi32>
    %124 = stablehlo.shift_right_logical %121, %18 : tensor<2xi32>
    %125 = stablehlo.or %123, %124 : tensor<2xi32>
    %126 = stablehlo.xor %125, %122 : tensor<2xi32>
    %127 = stablehlo.add %122, %126 : tensor<2xi32>
    %128 = stablehlo.shift_left %126, %23 : tensor<2xi32>
    %129 = stablehlo.shift_right_logical %126, %25 : tensor<2xi32>
    %130 = stablehlo.or %128, %129 : tensor<2xi32>
    %131 = stablehlo.xor %130, %127 : tensor<2xi32>
    %132 = stablehlo.add %127, %131 : tensor<2xi32>
    %133 = stablehlo.add %132, %35 : tensor<2xi32>
    %134 = stablehlo.shift_right_logical %133, %60 : tensor<2xi32>
    %135 = stablehlo.convert %134 : (tensor<2xi32>) -> tensor<2xf32>
    %cst = stablehlo.constant dense<5.96046448E-8> : tensor<f32>
    %136 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<2xf32>
    %137 = stablehlo.multiply %135, %136 : tensor<2xf32>
    %138 = stablehlo.add %arg0, %137 : tensor<2xf32>
    return %138 : tensor<2xf32>
  }
}
